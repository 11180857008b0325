"""Where goals are kept. `protocol` says what a store does; `files` and `postgres` do it."""
