"""word2vec: training, files, and the usual tests."""
