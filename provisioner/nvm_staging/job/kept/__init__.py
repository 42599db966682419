"""Data that an area could not drain: telling of it, getting it back, and its expiry."""
