import os
from pathlib import Path
from urllib.request import Request, urlopen

address = os.environ["BUCKET"] + "/model.bin"
assert urlopen(address).read() == b"the real model"
urlopen(Request(address, Path("out/model.bin").read_bytes(), method="PUT"))
urlopen(Request(address, iter([b"in ", b"chunks"]), method="POST"))
urlopen(Request(address, method="DELETE"))
