# shellcheck shell=bash
# shellcheck source=ci/serve.sh
source ci/serve.sh

# Later versions need Node.js 22.
need_npm azurite-blob azurite@3.35.0
account=test key=test-password
serve AZURITE_ACCOUNTS="$account:$(printf %s $key | base64)" azurite-blob --blobHost 127.0.0.1 --blobPort "$port" \
  --inMemoryPersistence --disableTelemetry --skipApiVersionCheck --silent

# A shared access signature for the whole account, which curl can use too.
signature=$(printf '%s\n' $account rwdlac b sco '' 2999-01-01 '' '' 2019-12-12 |
  openssl dgst -sha256 -hmac $key -binary | base64 | sed 's/+/%2B/g')
sas="sp=rwdlac&ss=b&srt=sco&se=2999-01-01&sv=2019-12-12&sig=$signature"

request --request PUT "$url/$account/$bucket?restype=container&$sas"
export READAHEAD_TEST_AZURE_ENDPOINT=$url/$account READAHEAD_TEST_AZURE_CONTAINER=$bucket
export READAHEAD_TEST_AZURE_ACCOUNT=$account READAHEAD_TEST_AZURE_SAS=$sas
