import os
from http.client import HTTPSConnection

connection = HTTPSConnection(os.environ["SECURE_BUCKET"].removeprefix("https://"))
for method in "PUT", "GET", "DELETE", "GET":
    connection.request(method, "/model.bin", b"new" if method == "PUT" else None)
    response = connection.getresponse()
    assert response.status == 200 and (response.read() == b"the real model" or method != "GET")
