"""Storage: finding files on disks, in stores and on the web, and getting their plain bytes."""
