from tests.commands.conftest import fastuq  # noqa: F401
