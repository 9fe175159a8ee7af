"""Says where the tables of `deltalake` and `pyiceberg` are, without importing either."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

# What `deltalake` takes besides the options of a store.
_DELTA_ONLY = ("backoff", "concurrency_limit", "dynamo", "ec2_metadata", "locking", "retr", "unsafe_rename")

# By their names in SQL. Of two properties for one option, the later wins.
_ICEBERG_PROPERTIES = {
    "aws": {
        "client.region": "region",
        "client.access-key-id": "access_key_id",
        "client.secret-access-key": "secret_access_key",
        "client.session-token": "session_token",
        "s3.region": "region",
        "s3.access-key-id": "access_key_id",
        "s3.secret-access-key": "secret_access_key",
        "s3.session-token": "session_token",
        "s3.endpoint": "endpoint",
        "s3.anonymous": "skip_signature",
        "s3.proxy-uri": "proxy_url",
    },
    "gcp": {"gcs.oauth2.token": "bearer_token", "gcs.service.host": "base_url"},
    "azure": {
        "adls.account-name": "account_name",
        "adls.account-key": "account_key",
        "adls.sas-token": "sas_token",
        "adls.token": "token",
        "adls.tenant-id": "tenant_id",
        "adls.client-id": "client_id",
        "adls.client-secret": "client_secret",
        "adls.anon": "skip_signature",
    },
}

_PREFIXES = {
    **dict.fromkeys(["s3", "s3a", "oss", "cos"], "aws"),
    **dict.fromkeys(["gs", "gcs"], "gcp"),
    **dict.fromkeys(["az", "azure", "abfs", "abfss"], "azure"),
}


class External(NamedTuple):
    """The parts of a `CREATE EXTERNAL TABLE`."""

    format: str
    location: str
    options: Mapping[str, object]


def describe(table: Any) -> External | None:
    """`None` if `table` belongs to neither package."""
    packages = {kind.__module__.partition(".")[0] for kind in type(table).__mro__}
    if "deltalake" in packages and hasattr(table, "table_uri"):
        return _delta(table)
    if "pyiceberg" in packages and hasattr(table, "metadata_location"):
        return _iceberg(table)
    return None


def _delta(table: Any) -> External:
    options: dict[str, object] = {"version": table.version()}
    if prefix := _PREFIXES.get(urlsplit(table.table_uri).scheme):
        for name, value in (table._storage_options or {}).items():
            if not any(part in name.lower() for part in _DELTA_ONLY):
                options[f"{prefix}.{name}"] = value
    return External("DELTA", table.table_uri, options)


def _iceberg(table: Any) -> External:
    options: dict[str, object] = {}
    if prefix := _PREFIXES.get(urlsplit(table.metadata_location).scheme):
        properties = table.io.properties
        names = _ICEBERG_PROPERTIES[prefix]
        options = {f"{prefix}.{ours}": properties[theirs] for theirs, ours in names.items() if properties.get(theirs)}
        # `pyiceberg` asks for no leave to use the endpoint that it was given.
        if str(options.get("aws.endpoint")).startswith("http:"):
            options["aws.allow_http"] = True
    return External("ICEBERG", table.metadata_location, options)
