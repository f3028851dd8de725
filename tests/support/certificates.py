"""A throwaway authority, and a certificate for 127.0.0.1 that serves a server and a client alike."""

from pathlib import Path
from typing import NamedTuple

import trustme


class Pems(NamedTuple):
    authority: Path
    certificate: Path
    key: Path


def issue(folder):
    folder.mkdir(parents=True, exist_ok=True)
    pems = Pems(*(folder / f"{name}.pem" for name in Pems._fields))
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    for pem, path in zip((authority.cert_pem, issued.cert_chain_pems[0], issued.private_key_pem), pems, strict=True):
        pem.write_to_path(path)
    return pems
