"""Scans whose files are opened by workers. A plain local read imports none of this."""
