"""Each module here adds its commands to `app`, and imports no numerical library until one runs."""
