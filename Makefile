PREFIX ?= /usr/local
CARGO ?= cargo
CARGO_TARGET_DIR ?= target

PROGRAMS := leil-uraft leil-uraft-helper leil-uraftctl
HOST := $(shell rustc -vV 2>/dev/null | sed -n 's/^host: //p')
OUT := $(abspath $(CARGO_TARGET_DIR))
RELEASE := $(OUT)/release
BUILT := $(addprefix $(RELEASE)/,$(PROGRAMS))
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
STATIC := -C target-feature=+crt-static
# A static program can't look the system call up, and would need /dev/urandom instead.
STATIC += --cfg getrandom_backend=\"linux_getrandom\"
# Smaller programs, if this linker and C library can make one that runs.
SMALL := -C link-arg=-Wl,--icf=all,-z,pack-relative-relocs
SMALL_IF_SOUND = $(shell mkdir -p $(OUT) && echo 'fn main() { print!("$(SMALL)") }' | \
	rustc -C target-feature=+crt-static $(SMALL) -o $(OUT)/probe - 2>/dev/null && $(OUT)/probe)
FUZZ_SECONDS ?= 300
SOAK_SEEDS ?= 0..1000000
CHAOS_SEEDS ?= 1 2 3 4 5 6 7 8 9 10
CHAOS_FAULTS ?= 100
# Gives a command Debian's server, unless LEILFS_PREFIX names another or is set to nothing.
WITH_SERVER = LEILFS_PREFIX=$${LEILFS_PREFIX-$$(tests/real/install.sh $(OUT)/real)}

.PHONY: all test test-programs test-models test-real lint demo soak chaos fuzz bench install deb rpm test-packages clean

# Naming the target keeps the flag away from build scripts and macros, which can't be static.
all:
	RUSTFLAGS="$(RUSTFLAGS) $(STATIC) $(SMALL_IF_SOUND)" $(CARGO) build --locked --release --target $(HOST)
	install -m 755 $(addprefix $(OUT)/$(HOST)/release/,$(PROGRAMS)) $(RELEASE)

# Lets 'sudo make install' follow 'make' where root has no Rust.
$(BUILT):
	$(MAKE) all

test: test-programs test-models

test-programs:
	$(CARGO) test --locked --lib --test formats --test cluster

# These only compute, so they can have whatever time the end-to-end tests leave.
test-models:
	nice -n 19 $(CARGO) test --locked --test exhaustive --test simulation

test-real:
	$(WITH_SERVER) $(CARGO) test --locked --test cluster real::

lint:
	$(CARGO) fmt --check
	$(CARGO) clippy --locked --all-targets --test bench --test packages -- -D warnings
	shellcheck -x $$(grep -rlE '^#!/bin/(ba)?sh|shellcheck shell=' .ci conf tests)
	mandoc -Tlint -W warning man/*

demo: all
	conf/demo/demo.sh $(RELEASE)

soak:
	SIM_SEEDS=$(SOAK_SEEDS) $(CARGO) test --profile soak --test simulation random_schedules -- --nocapture
	EXHAUSTIVE_DEEP=1 $(CARGO) test --profile soak --test exhaustive never -- --nocapture

# Each seed has a new cluster, since a search for files to mend goes through every inode number that has been skipped.
chaos: all
	for seed in $(CHAOS_SEEDS); do \
		$(WITH_SERVER) LEIL_URAFT_BIN=$(RELEASE) CHAOS_SEED=$$seed CHAOS_FAULTS=$(CHAOS_FAULTS) CHAOS_TIMEOUT=400 CHAOS_MAX_LAG=5000 \
			LEIL_RIG_PATIENCE=1500 $(CARGO) test --test cluster chaos -- --nocapture || exit; \
	done

# Coverage instrumentation that the stable compiler accepts.
fuzz:
	mkdir -p $(OUT)/fuzz/corpus && cp conf/leil-uraft.cfg $(OUT)/fuzz/corpus
	for file in state runtime history; do tail -n 1 tests/data/$$file-1 >$(OUT)/fuzz/corpus/$$file; done
	RUSTFLAGS="-Cpasses=sancov-module $(addprefix -Cllvm-args=-sanitizer-coverage-,level=3 inline-8bit-counters pc-table trace-compares)" \
		$(CARGO) run --features fuzz --example fuzz --target $(HOST) --target-dir $(OUT)/fuzz -- \
		-max_total_time=$(FUZZ_SECONDS) -max_len=2000 -timeout=10 -entropic_scale_per_exec_time=1 \
		-artifact_prefix=$(OUT)/fuzz/ $(OUT)/fuzz/corpus

bench: all
	$(WITH_SERVER) LEIL_URAFT_BIN=$(RELEASE) BENCH_PLOT=$(OUT)/failover.svg \
		$(CARGO) test -q --test bench -- $(PARTS)

install: $(BUILT)
	conf/package/install.sh $(RELEASE) "$(DESTDIR)" "$(PREFIX)"

# An earlier release's package would be installed along with this one by a wildcard.
deb rpm: all
	rm -f $(OUT)/packages/leil-uraft[-_]*.$@
	conf/package/build-$@.sh $(RELEASE) $(VERSION) $(OUT)/packages

test-packages: deb rpm
	$(WITH_SERVER) LEIL_URAFT_BIN=$(RELEASE) $(CARGO) test --test packages -- $(PARTS)

clean:
	$(CARGO) clean
