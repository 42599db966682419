"""The `nvm-staging` command."""

from nvm_staging import __version__


def main() -> None:
    print(f"nvm-staging {__version__}")


if __name__ == "__main__":
    main()
