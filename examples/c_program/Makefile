# `make run` compiles a model to a library, and runs it from C.
# Any classifier of images will do: make run MODEL=resnet50.onnx

MODEL ?= model.onnx
PYTHON ?= python3
CFLAGS ?= -std=c99 -O2 -Wall -Wextra

classify: main.c libnet.a
	$(CC) $(CFLAGS) main.c libnet.a -lm -pthread -o $@

# This writes libnet.h too.
libnet.a: $(MODEL)
	$(PYTHON) -m tensormill compile $(MODEL) -o $@

model.onnx:
	$(PYTHON) -m tensormill demo --save $@

run: classify
	./classify

clean:
	rm -f classify libnet.a libnet.h

.PHONY: run clean
