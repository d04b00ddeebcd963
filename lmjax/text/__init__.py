"""Files to documents, and documents to tokens."""
