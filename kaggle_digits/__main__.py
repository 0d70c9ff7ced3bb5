"""The entry point of `kdigits`, which installs a SIGINT handler before any slow import."""

import os
import signal


def main() -> None:
    # An extension module may convert a KeyboardInterrupt during its import into an ImportError.
    previous_handler = signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    from kaggle_digits import cli

    signal.signal(signal.SIGINT, previous_handler)
    cli.main()


if __name__ == "__main__":
    main()
