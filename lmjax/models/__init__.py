"""The transformer and its replaceable parts."""
