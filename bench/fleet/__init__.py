"""The fleet: forty vision models served from one device."""
