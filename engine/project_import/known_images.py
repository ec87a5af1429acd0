"""Lists common service images, with what a Compose file need not say of them."""

from typing import NamedTuple


class KnownImage(NamedTuple):
    ports: tuple[int, ...]
    """Where it listens unless it is told otherwise."""
    data: tuple[str, ...] = ()
    """The folders in which it keeps its data."""
    prefixes: tuple[str, ...] = ("",)
    """How the names of its variables start."""
    has_one_port: bool = False
    """Whether any further port that a file lists is one at which nothing answers."""
    password: str | None = None
    """The variable without which it does not start, unless another says what to do."""


_IMAGES = {
    "postgres postgresql postgis pgvector timescaledb timescaledb-ha paradedb": KnownImage(
        (5432,),
        ("/var/lib/postgresql", "/bitnami"),
        ("POSTGRES", "PG", "TZ", "LANG", "ALLOW_"),
        has_one_port=True,
        password="POSTGRES_PASSWORD",
    ),
    "mysql mariadb mysql-server percona percona-server": KnownImage(
        (3306,),
        ("/var/lib/mysql", "/bitnami"),
        ("MYSQL", "MARIADB", "TZ", "ALLOW_"),
        has_one_port=True,
        password="MYSQL_ROOT_PASSWORD",
    ),
    "redis valkey keydb redis-stack-server": KnownImage(
        (6379,), ("/data", "/bitnami"), ("REDIS", "VALKEY", "TZ", "ALLOW_"), has_one_port=True
    ),
    "mongo mongodb mongodb-community-server": KnownImage(
        (27017,), ("/data", "/bitnami"), ("MONGO", "TZ", "ALLOW_"), has_one_port=True
    ),
    "memcached": KnownImage((11211,), (), ("MEMCACHED",), has_one_port=True),
    "mssql/server mssql-server-linux azure-sql-edge": KnownImage(
        (1433,), ("/var/opt/mssql",), ("MSSQL", "SA_", "ACCEPT_EULA", "TZ"), has_one_port=True
    ),
    "rabbitmq": KnownImage((5672,), ("/var/lib/rabbitmq",), ("RABBITMQ",)),
    "minio": KnownImage((9000,), ("/data", "/export"), ("MINIO",)),
    "elasticsearch elasticsearch-oss opensearch": KnownImage((9200,)),
    "redis-stack dragonfly": KnownImage((6379,), ("/data",)),
    "mailhog mailpit": KnownImage((1025, 8025)),
    "mailcatcher maildev": KnownImage((1025, 1080)),
    "clickhouse clickhouse-server": KnownImage((8123, 9000), ("/var/lib/clickhouse",)),
    "cassandra scylla": KnownImage((9042,), ("/var/lib/cassandra", "/var/lib/scylla")),
    "zookeeper cp-zookeeper": KnownImage((2181,)),
    "kafka cp-kafka": KnownImage((9092,)),
    "azurite": KnownImage((10000, 10001, 10002)),
    "neo4j": KnownImage((7474, 7687), ("/data",)),
    "qdrant": KnownImage((6333, 6334), ("/qdrant/storage",)),
    "cockroach": KnownImage((26257,)),
    "couchdb": KnownImage((5984,)),
    "dynamodb-local": KnownImage((8000,)),
    "influxdb": KnownImage((8086,), ("/var/lib/influxdb", "/var/lib/influxdb2")),
    "localstack": KnownImage((4566,), ("/var/lib/localstack",)),
    "meilisearch": KnownImage((7700,), ("/meili_data",)),
    "nats": KnownImage((4222,)),
    "solr": KnownImage((8983,), ("/var/solr",)),
    "typesense": KnownImage((8108,)),
}
_BY_NAME = {name: image for names, image in _IMAGES.items() for name in names.split()}
UNKNOWN_IMAGE = KnownImage(())
# Web pages for looking into another service.
_CONSOLES = (
    *("adminer", "pgadmin4", "pgweb", "phpmyadmin", "mongo-express", "redis-commander"),
    *("redisinsight", "kibana", "opensearch-dashboards", "kafka-ui", "kafdrop", "grafana"),
)


def known_image(reference: str) -> KnownImage:
    """Looks an image up by the end of its name, whatever its registry and tag."""
    names = _names(reference)
    return _BY_NAME.get("/".join(names[-2:])) or _BY_NAME.get(names[-1], UNKNOWN_IMAGE)


def is_console(reference: str) -> bool:
    return _names(reference)[-1] in _CONSOLES


def _names(reference: str) -> list[str]:
    return [name.partition(":")[0] for name in reference.partition("@")[0].split("/")]
