# shellcheck shell=bash
# shellcheck source=ci/serve.sh
source ci/serve.sh

need minio minio-server
serve MINIO_ROOT_USER="$s3_key" MINIO_ROOT_PASSWORD="$s3_secret" \
  MINIO_UPDATE=off MINIO_CALLHOME_ENABLE=off MINIO_BROWSER=off \
  minio server --address "127.0.0.1:$port" --certs-dir certs data
open_s3
