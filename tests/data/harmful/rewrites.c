/* Linked statically, so that nothing can be preloaded into it. */
#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    int out = open("out", O_DIRECTORY), model = openat(out, "model.bin", O_WRONLY);
    assert(pwrite(model, "new", 3, 10) == 3 && !fsync(model));
    assert(creat("out/checkpoint-10/weights", 0644) >= 0);
    assert(!rename("out/checkpoint-10/weights", "out/checkpoint-20/weights"));
    return 0;
}
