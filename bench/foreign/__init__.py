"""Files and programs that were made for other runtimes."""
