"""Making a training corpus for any base and any dials."""
