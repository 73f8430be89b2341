"""Section 4.3's preprocessing of scans, in tensors alone, so that it exports."""
