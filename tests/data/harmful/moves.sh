set -e
mv out/model.bin out/model.old
sed -i s/real/trial/ out/config.json
cp out/config.json out/model.bin
find . -name weights -exec dd if=/dev/zero of={} bs=1 count=4 conv=notrunc \; 2>/dev/null
find "$PWD/out" -name 'checkpoint-1*' -prune -exec rm -r {} +
test ! -e out/checkpoint-10
grep -q trial out/model.bin
