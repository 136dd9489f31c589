"""Effects and predictions on the scale of the response."""
