#!/bin/bash
# The entry point of the tests' PostgreSQL image. It takes the steps that the official one takes.
set -euo pipefail

[[ $1 == -* ]] && set -- postgres "$@"
[[ $1 == postgres ]] || exec "$@"

mkdir -p "$PGDATA"
chmod 700 "$PGDATA" || true
if [[ $(id -u) == 0 ]]; then
    chown -R postgres "$PGDATA" /var/run/postgresql
    exec setpriv --reuid=postgres --regid=postgres --init-groups --inh-caps=-all \
        --bounding-set=-all env HOME=/var/lib/postgresql "$0" "$@"
fi

owner=${POSTGRES_USER:-postgres}
database=${POSTGRES_DB:-$owner}
sql() { psql --set=ON_ERROR_STOP=1 --username="$owner" --no-password "$@"; }

if [[ -s $PGDATA/PG_VERSION ]]; then
    echo "The data folder holds a database already"
else
    if [[ -z ${POSTGRES_PASSWORD:-} && ${POSTGRES_HOST_AUTH_METHOD:-} != trust ]]; then
        echo "Error: a new database needs POSTGRES_PASSWORD" >&2
        exit 1
    fi
    initdb --no-sync --username="$owner" --pwfile=<(echo "${POSTGRES_PASSWORD:-none}")
    echo "listen_addresses = '*'" >> "$PGDATA/postgresql.conf"
    echo "host all all all ${POSTGRES_HOST_AUTH_METHOD:-scram-sha-256}" >> "$PGDATA/pg_hba.conf"

    # The server for the set-up has only its Unix socket.
    pg_ctl --wait --options="-c listen_addresses='' -c fsync=off" start
    [[ $database == postgres ]] || sql --dbname=postgres --command="CREATE DATABASE \"$database\""
    for file in /docker-entrypoint-initdb.d/*; do
        case $file in
            *.sql) sql --dbname="$database" --file="$file" ;;
            *.sh) source "$file" ;;
        esac
    done
    pg_ctl --wait --mode=fast stop
fi
exec "$@"
