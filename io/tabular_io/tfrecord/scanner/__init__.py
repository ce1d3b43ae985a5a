"""The TFRecord scanner: finds the frames of records, and checks their CRCs."""
