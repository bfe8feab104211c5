"""A program of its own, which joins its standard streams to the Unix socket that it is given."""

import os
import select
import socket
import sys


def main() -> None:
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(sys.argv[1])
        while True:
            if line.fileno() in select.select([0, line.fileno()], [], [])[0]:
                data = line.recv(2**16)
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
            else:
                line.sendall(data := os.read(0, 2**16))
            if not data:
                return


if __name__ == "__main__":
    main()
