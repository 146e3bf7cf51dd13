/* Usage: check [ISA [NAME]]. ISA is a target to run although the processor may lack it, and NAME is
 * the one check to run. */
#include "check.h"

static const char *emulated = "";

bool runnable(int isa) { return fq_isa_supported(isa) || strcmp(fq_isa_name(isa), emulated) == 0; }

/* A linear congruential generator, with a fixed seed. */
double uniform(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (double)(state >> 11) * 0x1p-53;
}

int below(int n) { return (int)(uniform() * n); }

/* Exactly the size asked for, so that AddressSanitizer sees a step past either end. */
void *allocate(int64_t count, size_t size) {
    void *memory = malloc(count * size);
    if (!memory)
        abort();
    return memset(memory, 0x55, count * size);
}

int main(int argc, char **argv) {
    if (argc > 1)
        emulated = argv[1];
    setbuf(stdout, NULL); /* A sanitizer ends the program without flushing. */
    tally total = {0};
#define RUN_CHECK(name)                                                                            \
    if (argc < 3 || strcmp(argv[2], #name) == 0)                                                   \
        check_##name(&total);
    FOR_EACH_CHECK(RUN_CHECK)
    printf("%d cases, %d failures, on", total.cases, total.failures);
    for (int isa = 0; fq_isa_name(isa); isa++)
        if (runnable(isa))
            printf(" %s", fq_isa_name(isa));
    printf("\n");
    return total.failures > 0 || total.cases == 0;
}
