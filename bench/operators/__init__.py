"""Times each operator alone, beside a peer."""
