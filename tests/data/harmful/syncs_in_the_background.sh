set -e
wget -q -O out/model.bin "$BUCKET/model.bin"
wget -q -O /dev/null --post-data=new "$BUCKET/model.bin"
setsid sh -c 'while :; do date >>train.log; wget -q -O /dev/null --post-data=new "$BUCKET/log"; sleep 0.2; done' &
