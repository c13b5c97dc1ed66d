"""Serves a routes file with the nemo-switchyard wheel, which has no command. It is run by path: ROUTES PORT."""

import signal
import sys

if __name__ == "__main__":
    from switchyard_rust.server import Server

    # This server binds loopback by itself.
    with Server(sys.argv[1], port=int(sys.argv[2])):
        signal.pause()
