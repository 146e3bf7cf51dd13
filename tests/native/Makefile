# The engine without Python, on x86-64 Linux. .ci/run lists the Debian packages that this needs.
#   sanitized  every vector width under AddressSanitizer and UBSan. The 64-byte one is built
#              without AVX-512, so that its logic runs on any processor.
#   aarch64    the NEON build, under QEMU.
BUILD ?= ../../build/native

CSRC := ../../csrc
ENGINE := $(shell find $(CSRC) -name '*.[ch]')
FLAGS := -std=c11 -ffp-contract=off -fno-math-errno -fno-strict-aliasing -Wall -Wextra -Werror

# Instrumented sorting networks are slow to compile once inlined, so that attribute is disarmed.
sanitized_CC := clang -O0 -gline-tables-only -Dalways_inline=unused -Wno-psabi \
	-DFQ_GUARD_SCRATCH -fsanitize=address,undefined -fno-sanitize-recover=all
sanitized_TARGETS := scalar baseline avx2 avx512
aarch64_CC := aarch64-linux-gnu-gcc -O2 -static
aarch64_TARGETS := scalar baseline

scalar_FLAGS := '-DFQ_VECTOR_BYTES=(FQ_BITS / 8)'
baseline_FLAGS := -DFQ_VECTOR_BYTES=16
avx2_FLAGS := -DFQ_VECTOR_BYTES=32 -mavx2 -mfma -mf16c
avx512_FLAGS := -DFQ_VECTOR_BYTES=64

.PHONY: all sanitized aarch64
.SECONDARY:
.SECONDEXPANSION:

all: sanitized aarch64

sanitized: $(BUILD)/sanitized.check
	$< avx512

aarch64: $(BUILD)/aarch64.check
	qemu-aarch64 $<

$(BUILD)/%.check: $(wildcard *.[ch]) \
		$$(foreach isa,$$($$*_TARGETS),$(BUILD)/$$*-$$(isa)-32.o $(BUILD)/$$*-$$(isa)-64.o)
	$($*_CC) $(FLAGS) $(filter-out %.h,$^) $(CSRC)/dispatch.c -lm -o $@

# An object is named BUILD-TARGET-BITS.o.
field = $(word $(1),$(subst -, ,$*))
$(BUILD)/%.o: $(ENGINE)
	@mkdir -p $(BUILD)
	$($(call field,1)_CC) $(FLAGS) $($(call field,2)_FLAGS) -DFQ_BITS=$(call field,3) \
		-DFQ_TARGET=fq_$(call field,2)_$(call field,3) -c $(CSRC)/target.c -o $@
