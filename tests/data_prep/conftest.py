"""Makes pytest put this directory on the import path, so that subdirectories can import `block_support`."""
