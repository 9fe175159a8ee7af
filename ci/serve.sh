# shellcheck shell=bash
# What the files in servers/ share: a port, a scratch folder, and a process that ends with the script.

free_port() {
  python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

port=$(free_port)
url=http://127.0.0.1:$port
bucket=readahead
scratch=$(mktemp -d)
server=''
mkdir "$scratch/data"
export NO_PROXY=127.0.0.1${NO_PROXY:+,$NO_PROXY}

# The data is scratch, so there is no orderly shutdown to wait for.
stop() {
  if [ -n "$server" ]; then
    { kill -KILL "$server" && wait "$server"; } 2>/dev/null || true
  fi
  rm -rf "$scratch"
}
trap stop EXIT

# serve [NAME=VALUE...] COMMAND...: starts the server, which must be one process, without the caller's
# settings. It is its own proxy, so that a call home which no flag turns off stays on loopback.
serve() {
  (cd "$scratch" && exec env -i PATH="$PATH" HOME="$scratch" TMPDIR="$scratch" \
    HTTP_PROXY="$url" HTTPS_PROXY="$url" NO_PROXY=127.0.0.1 "$@") >"$scratch/log" 2>&1 &
  server=$!
}

# request CURL_ARGUMENT...: repeats a request until the server is ready for it.
request() {
  local deadline=$((SECONDS + 60))
  until curl --silent --show-error --fail --noproxy '*' --max-time 20 "$@" >"$scratch/answer" 2>&1; do
    if [ $SECONDS -ge $deadline ] || ! kill -0 "$server" 2>/dev/null; then
      echo "The server did not start. Its log, and its last answer:" >&2
      cat "$scratch/log" "$scratch/answer" >&2
      exit 1
    fi
    sleep 0.2
  done
}

s3_key=test-user s3_secret=test-password s3_region=us-east-1

# s3_put PATH: creates a bucket, or an object of one byte.
s3_put() {
  local body=()
  [[ $1 != */* ]] || body=(--data x --header 'content-type: text/plain')
  request --aws-sigv4 "aws:amz:$s3_region:s3" --user "$s3_key:$s3_secret" \
    --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' --request PUT "${body[@]}" "$url/$1"
}

# Waits until an S3 server takes writes, and describes it to the tests and to any other client.
open_s3() {
  s3_put "$bucket"
  s3_put "$bucket/ready"
  local setting
  for setting in ENDPOINT="$url" REGION=$s3_region ACCESS_KEY_ID=$s3_key SECRET_ACCESS_KEY=$s3_secret; do
    export "AWS_$setting" "READAHEAD_TEST_S3_$setting"
  done
  export AWS_ALLOW_HTTP=true READAHEAD_TEST_S3_BUCKET=$bucket
}
