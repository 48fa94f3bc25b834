"""What the API, the client and the workers send each other."""
