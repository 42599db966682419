"""The `nvm-staging` command."""

from nvm_staging.cli.app import main

__all__ = ["main"]

if __name__ == "__main__":
    main()
