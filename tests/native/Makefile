# The C libraries without Python, on x86-64 Linux. .ci/run lists the Debian packages that this needs.
#   sanitized  every vector width under AddressSanitizer and UBSan. On a processor without AVX-512,
#              or with AVX512= on the command line, the 64-byte width is built without it.
#   aarch64    the NEON build, under QEMU.
#   fuzz       the GRIB decoders under libFuzzer and both sanitizers, for FUZZ_SECONDS. It keeps its
#              corpus in the build folder, and is not part of `all`.
# Every csrc/*/target.c is built. A file LIBRARY.c here defines check_LIBRARY, which main.c calls.
# ONLY=LIBRARY runs one library's checks, or ONLY=measures, selection, summary or cell_sums.
BUILD ?= ../../build/native
AVX512 ?= $(shell grep -qw avx512dq /proc/cpuinfo && echo -mavx512f -mavx512dq -mf16c)
FUZZ_SECONDS ?= 180

CSRC := ../../csrc
LIBRARIES := $(patsubst $(CSRC)/%/target.c,%,$(wildcard $(CSRC)/*/target.c))
CHECKS := cell_sums selection summary measures $(basename $(wildcard $(LIBRARIES:=.c)))
SHARED := $(wildcard $(CSRC)/*.h $(CSRC)/simd/*.h $(CSRC)/driver/*.h $(CSRC)/formulas/*.h)
FLAGS := -std=c11 -ffp-contract=off -fno-math-errno -fno-strict-aliasing -Wall -Wextra -Werror

# Instrumented sorting networks are slow to compile once inlined, so that attribute is disarmed.
sanitized_CC := clang -O0 -gline-tables-only -Dalways_inline=unused -Wno-psabi \
	-DFQ_GUARD_SCRATCH -fsanitize=address,undefined -fno-sanitize-recover=all
sanitized_TARGETS := scalar baseline avx2 avx512
fuzz_CC := clang -O1 -gline-tables-only -Wno-psabi -fsanitize=fuzzer,address,undefined \
	-fno-sanitize-recover=all
aarch64_CC := aarch64-linux-gnu-gcc -O2 -static
aarch64_TARGETS := scalar baseline

scalar_FLAGS := '-DFQ_VECTOR_BYTES=(FQ_BITS / 8)'
baseline_FLAGS := -DFQ_VECTOR_BYTES=16
avx2_FLAGS := -DFQ_VECTOR_BYTES=32 -mavx2 -mfma -mf16c
avx512_FLAGS := -DFQ_VECTOR_BYTES=64 $(AVX512)

.PHONY: all sanitized aarch64 fuzz
.SECONDARY:
.SECONDEXPANSION:

all: sanitized aarch64

sanitized: $(BUILD)/sanitized.check
	$< avx512 $(ONLY)

aarch64: $(BUILD)/aarch64.check
	qemu-aarch64 $< baseline $(ONLY)

fuzz: $(BUILD)/grib.fuzzer | $(BUILD)/corpus
	$< -max_total_time=$(FUZZ_SECONDS) -max_len=4096 -timeout=20 -artifact_prefix=$(BUILD)/ $|

$(BUILD)/corpus: | $(BUILD)/sanitized.check
	mkdir $@ && GRIB_SEEDS=$@ $| avx512 decoding

# libFuzzer brings its own main. The other libraries are never called, so they are left unresolved.
$(BUILD)/grib.fuzzer: grib_fuzz.c main.c $(CSRC)/dispatch.c $(CSRC)/decoding/dispatch.c \
		$(foreach isa,$(sanitized_TARGETS),$(foreach bits,32 64,$(BUILD)/fuzz-$(isa)-$(bits)-decoding.o))
	$(fuzz_CC) $(FLAGS) -Dmain=run_checks '-DFOR_EACH_CHECK(DO)=' $^ -lm -o $@ \
		-Wl,--unresolved-symbols=ignore-all

objects = $(foreach isa,$($(1)_TARGETS),$(foreach library,engine $(LIBRARIES), \
	$(BUILD)/$(1)-$(isa)-32-$(library).o $(BUILD)/$(1)-$(isa)-64-$(library).o))
$(BUILD)/%.check: $(wildcard *.[ch] $(CSRC)/dispatch.c $(CSRC)/*/dispatch.c) $$(call objects,$$*)
	$($*_CC) $(FLAGS) '-DFOR_EACH_CHECK(DO)=$(foreach name,$(CHECKS),DO($(name)))' $(filter-out %.h,$^) -lm -o $@

# An object is named BUILD-TARGET-BITS-LIBRARY.o. The library "engine" is csrc/target.c.
field = $(word $(1),$(subst -, ,$*))
folder = $(CSRC)$(filter-out /engine,/$(call field,4))
$(BUILD)/%.o: $(SHARED) $$(wildcard $$(folder)/*.[ch] $$(folder)/kernels/*.h) \
		$$(if $$(filter %-tensors,$$*),$(wildcard $(CSRC)/distributions/*.h $(CSRC)/emos/*.h))
	@mkdir -p $(BUILD)
	$($(call field,1)_CC) $(FLAGS) $($(call field,2)_FLAGS) -DFQ_BITS=$(call field,3) \
		-DFQ_TARGET=fq_$(call field,2)_$(call field,3) -c $(folder)/target.c -o $@
