/* Writing the context's `message`. One that is too long is cut off. */

static int starts_with(const char *text, const char *start) {
  while (*start && *text == *start) text++, start++;
  return !*start;
}

static void put(net_context *context, char letter) {
  if (context->length + 1 < MESSAGE_SIZE) context->message[context->length++] = letter;
  context->message[context->length] = 0;
}

static void put_text(net_context *context, const char *text) {
  while (*text) put(context, *text++);
}

/* It doubles and adds in decimal, since a small CPU would need a library to divide 64 bits. */
static void put_number(net_context *context, int64_t number) {
  char digits[20];
  int count = 0;
  uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
  for (int bit = 0; bit < 64; bit++, rest <<= 1) {
    int carry = (int)(rest >> 63);
    for (int at = 0; at < count; at++) {
      int sum = 2 * digits[at] + carry;
      carry = sum >= 10;
      digits[at] = (char)(sum - 10 * carry);
    }
    if (carry || !count) digits[count++] = (char)carry;
  }
  if (number < 0) put(context, '-');
  while (count) put(context, (char)('0' + digits[--count]));
}

static void put_dtype(net_context *context, int64_t dtype) {
  static const char families[][7] = {"int", "uint", "float", "handle", "bfloat", "", "bool"};
  unsigned code = (uint8_t)dtype;
  put_text(context, code < 7 ? families[code] : "an unknown type");
  if (code < 6) put_number(context, (uint8_t)(dtype >> 8));
}

/* `format` is one of Python's, over `shown`. In those of the API, {} stands for `label`. */
static void put_format(net_context *context, const char *format, const int64_t *shown,
                       const char *label) {
  for (const char *at = format; *at; at++) {
    if ((*at == '{' || *at == '}') && at[1] == *at) {
      put(context, *at++);
    } else if (*at != '{') {
      put(context, *at);
    } else {
      if (*++at == '}') put_text(context, label);
      else if (starts_with(at + 1, ":dtype")) put_dtype(context, shown[*at - '0']);
      else put_number(context, shown[*at - '0']);
      while (*at != '}') at++;
    }
  }
}
