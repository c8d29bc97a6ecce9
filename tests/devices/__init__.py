"""One suite for every device, each judged by `reference`."""
