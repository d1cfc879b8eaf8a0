/* The board has megabytes of each. The linker refuses an image that a small part could not hold. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 128K
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 64K
}

ENTRY(reset)
STACK_SIZE = 2K;

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) . = ALIGN(4); } > FLASH
  /* The stack is lowest, so that an overflow leaves the RAM and harms no variable. */
  .stack (NOLOAD) : { stack_start = .; . += STACK_SIZE; stack_end = .; } > RAM
  .data : { data_start = .; *(.data*) . = ALIGN(4); data_end = .; } > RAM AT> FLASH
  .bss (NOLOAD) : { bss_start = .; *(.bss*) *(COMMON) . = ALIGN(4); bss_end = .; } > RAM
  /DISCARD/ : { *(.ARM.exidx*) }
}

data_image = LOADADDR(.data);
flash_end = data_image + SIZEOF(.data);
