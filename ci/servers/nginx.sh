# shellcheck shell=bash
# shellcheck source=ci/serve.sh
source ci/serve.sh

# Listing takes the dav-ext module, which Debian builds.
need_debian nginx libnginx-mod-http-dav-ext
root=$CARGO_TARGET_DIR/tools/nginx
cat >"$scratch/nginx.conf" <<CONF
load_module $root/usr/lib/nginx/modules/ngx_http_dav_ext_module.so;
daemon off;
master_process off;
pid nginx.pid;
events { worker_connections 1024; }
http {
  access_log off;
  client_body_temp_path temp;
  fastcgi_temp_path temp;
  proxy_temp_path temp;
  scgi_temp_path temp;
  uwsgi_temp_path temp;
  server {
    listen 127.0.0.1:$port;
    root data;
    dav_methods PUT DELETE;
    dav_ext_methods PROPFIND OPTIONS;
    create_full_put_path on;
    client_max_body_size 0;
  }
}
CONF
serve "$root/usr/sbin/nginx" -e stderr -p "$scratch" -c nginx.conf
request --request OPTIONS "$url/"
export READAHEAD_TEST_WEBDAV_URL=$url
