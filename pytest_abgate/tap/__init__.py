"""The recording proxy between a harness and every model that it calls. It holds keys, retries and deadlines."""
