"""Git repositories to apply."""

import subprocess


def checkout(folder, files, origin="git@git.example:team/jobs.git"):
    """Writes the files and has git track them. One that starts with #! is executable."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(0o755 if path.read_bytes().startswith(b"#!") else 0o644)
    for command in (["init", "-q"], ["config", "remote.origin.url", origin], ["add", "-f", "--", *files]):
        subprocess.run(["git", "-C", folder, *command], check=True)
    return folder
