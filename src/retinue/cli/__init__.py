"""The `retinue` command. It imports inside `main`, so that an early Ctrl-C ends it quietly."""

import gc
import sys

USAGE_ERROR = 2
INTERRUPTED = 130


def main() -> None:
    try:
        from retinue.host.garbage import THRESHOLD

        gc.set_threshold(THRESHOLD)  # at the default, collections take a tenth of the imports' time
        from retinue.cli.group import cli

        cli(prog_name="retinue")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except Exception as error:
        from contextlib import suppress

        from retinue.cli.output import out_refusal, say
        from retinue.errors import RetinueError, StoreError

        if not isinstance(error, RetinueError | OSError):
            raise
        say(f"retinue: {error}")
        with suppress(OSError):  # standard output may be what failed
            out_refusal(getattr(error, "code", "OS_ERROR"), str(error))
        sys.exit(1 if isinstance(error, StoreError | OSError) else USAGE_ERROR)
