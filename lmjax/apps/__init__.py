"""What language models are for: rescoring, OCR correction, captions."""
