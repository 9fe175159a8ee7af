# shellcheck shell=bash
# shellcheck source=ci/serve.sh
source ci/serve.sh

need weed seaweedfs
# One process holds four services, each with a port for HTTP and one for gRPC.
catalog_port=$(free_port) flags=()
for service in s3.port.grpc {master,volume,filer}.port{,.grpc}; do
  flags+=("-$service=$(free_port)")
done
serve AWS_ACCESS_KEY_ID="$s3_key" AWS_SECRET_ACCESS_KEY="$s3_secret" \
  weed server -ip=127.0.0.1 -ip.bind=127.0.0.1 -dir=data -master.telemetry=false \
  -master.volumeSizeLimitMB=1024 -volume.max=32 -volume.minFreeSpace=100MiB \
  -s3 -s3.port="$port" -s3.port.iceberg="$catalog_port" "${flags[@]}" \
  -s3.localSocket="$scratch/s3.sock" -filer.localSocket="$scratch/filer.sock"
open_s3
# Its Iceberg REST catalog keeps tables in a bucket of their own kind.
request --aws-sigv4 "aws:amz:$s3_region:s3tables" --user "$s3_key:$s3_secret" \
  --header 'x-amz-target: S3Tables.CreateTableBucket' --header 'content-type: application/x-amz-json-1.1' \
  --data '{"name": "warehouse"}' "$url/"
export READAHEAD_TEST_CATALOG_URI=http://127.0.0.1:$catalog_port
