"""Files in and out: dialects, formats, type inference, chunks and writing."""
