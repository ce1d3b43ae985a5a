"""What is in each column, found in one pass and in bounded memory."""
