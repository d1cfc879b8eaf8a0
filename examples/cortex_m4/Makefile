# A firmware image with an int8 keyword spotter, for a Cortex-M4.
#
#   make run            the model as an object file from LLVM
#   make run FORM=c     the model as plain C
#
# It needs clang, lld, qemu-system-arm, and onnxruntime for making the model.

FORM ?= llvm
BUILD ?= build
PYTHON ?= python
CLANG ?= $(firstword $(shell command -v clang-22) clang)
LLD ?= $(firstword $(shell command -v ld.lld-22 || command -v ld.lld) ld.lld)

CFLAGS = --target=thumbv7em-none-eabihf -mcpu=cortex-m4 -std=c99 -Os -ffreestanding \
	-Wall -Wextra -pedantic -Werror -fno-unwind-tables
TARGET_llvm = llvm -mcpu=cortex-m4
TARGET_c = c
OUTPUT_llvm = $(OUT)/keywords.o
OUTPUT_c = $(OUT) --prefix keywords
MODEL_llvm = $(OUT)/keywords.o
MODEL_c = $(OUT)/keywords.c $(OUT)/keywords_kernels.c
OUT = $(BUILD)/$(FORM)

$(OUT)/firmware.elf: main.c startup.c board.h link.ld $(OUT)/keywords.h
	$(CLANG) $(CFLAGS) -I$(BUILD) -I$(OUT) -nostdlib -fuse-ld=lld --ld-path=$(LLD) -T link.ld \
		-Wl,-Map=$(OUT)/firmware.map -o $@ main.c startup.c $(MODEL_$(FORM))

$(OUT)/keywords.h: $(BUILD)/keywords.onnx
	mkdir -p $(OUT)
	$(PYTHON) -m tensormill compile $< --target "$(TARGET_$(FORM))" -o $(OUTPUT_$(FORM))

$(BUILD)/keywords.onnx: make_model.py
	mkdir -p $(BUILD)
	$(PYTHON) make_model.py $(BUILD)

run: $(OUT)/firmware.elf
	qemu-system-arm -M mps2-an386 -display none -serial null -monitor none -semihosting -kernel $<

clean:
	rm -rf $(BUILD)

.PHONY: run clean
