"""Traffic as users send it: new sizes, new pictures, many threads, and small among large."""
