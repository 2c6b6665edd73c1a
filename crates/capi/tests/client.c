/* Uses every function of bsonhash.h, as a C program would. Prints the example's digests. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bsonhash.h"

#define CHECK(condition)                                            \
    do {                                                            \
        if (!(condition)) {                                         \
            fprintf(stderr, "line %d: %s\n", __LINE__, #condition); \
            exit(EXIT_FAILURE);                                     \
        }                                                           \
    } while (0)

/* {n: 1}. The literal's own NUL closes the document. */
static const uint8_t example[] = "\x0c\0\0\0\x10n\0\x01\0\0\0";
static const bsonhash_options defaults = {0, 0};

static void print_digests(void) {
    for (uint32_t order = 0; bsonhash_field_order_name(order); order++) {
        for (uint32_t algorithm = 0; bsonhash_algorithm_name(algorithm); algorithm++) {
            const bsonhash_options options = {algorithm, order};
            uint8_t digest[BSONHASH_MAX_DIGEST_SIZE];
            size_t len = 0;
            uint64_t term = 0;
            CHECK(!bsonhash_document(
                example, sizeof example, options, digest, sizeof digest, &len, NULL));
            CHECK(!bsonhash_term(digest, len, &term));
            printf("%s %s: ", bsonhash_algorithm_name(algorithm), bsonhash_field_order_name(order));
            for (size_t i = 0; i < len; i++) {
                printf("%02x", digest[i]);
            }
            printf(" %llu\n", (unsigned long long)term);
        }
    }
}

static void test_names(void) {
    CHECK(!strcmp(bsonhash_version(), BSONHASH_VERSION));
    CHECK(strstr("avx512 avx2 neon scalar", bsonhash_kernel_name(0)));
    CHECK(!strcmp(bsonhash_algorithm_name(BSONHASH_ALGORITHM_FNV1A_64), "fnv1a_64"));
    CHECK(!strcmp(bsonhash_algorithm_name(BSONHASH_ALGORITHM_XXH3_64), "xxh3_64"));
    CHECK(!strcmp(bsonhash_algorithm_name(BSONHASH_ALGORITHM_SHA256), "sha256"));
    CHECK(!strcmp(bsonhash_field_order_name(BSONHASH_FIELD_ORDER_EXACT), "exact"));
    CHECK(!strcmp(bsonhash_field_order_name(BSONHASH_FIELD_ORDER_IGNORE), "ignore"));
    CHECK(!strcmp(bsonhash_operator_name(BSONHASH_OPERATOR_HASH), "$bsonHash"));
    CHECK(!strcmp(bsonhash_operator_name(BSONHASH_OPERATOR_TERM), "$bsonHashTerm"));
    CHECK(strstr(bsonhash_status_text(BSONHASH_BAD_BOOLEAN), "boolean"));
    CHECK(strstr(bsonhash_status_text(UINT32_MAX), "unknown"));
}

/* Each input is a block of exactly its size, so that valgrind sees a stray read. */
static void test_kernel(void) {
    for (size_t len = 1; len < 3000; len += 7) {
        uint8_t* bytes = malloc(len);
        CHECK(bytes);
        uint64_t expected = 0xcbf29ce484222325;
        for (size_t i = 0; i < len; i++) {
            bytes[i] = (uint8_t)(i % 251);
            expected = (expected ^ bytes[i]) * 0x100000001b3;
        }
        CHECK(bsonhash_fnv1a_64(bytes, len) == expected);
        for (uint32_t kernel = 0; bsonhash_kernel_name(kernel); kernel++) {
            uint64_t hash = 0;
            CHECK(!bsonhash_fnv1a_64_on(kernel, bytes, len, &hash) && hash == expected);
        }
        free(bytes);
    }
    CHECK(bsonhash_fnv1a_64(NULL, 0) == 0xcbf29ce484222325);
}

static void test_malformed_documents(void) {
    size_t offset = 0;
    CHECK(bsonhash_validate(example, sizeof example, &offset) == BSONHASH_OK);
    CHECK(bsonhash_validate(example, 7, &offset) == BSONHASH_TRUNCATED && offset == 7);
    CHECK(bsonhash_validate(example, 7, NULL) == BSONHASH_TRUNCATED);

    const uint8_t bad[] = "\x09\0\0\0\x08n\0\x02";
    uint8_t digest[8] = {0};
    size_t len = 99;
    CHECK(bsonhash_document(bad, sizeof bad, defaults, digest, 8, &len, &offset) ==
          BSONHASH_BAD_BOOLEAN);
    CHECK(offset == 7 && len == 99 && digest[0] == 0);
}

static void test_wrong_calls(void) {
    const size_t size = sizeof example;
    const bsonhash_options sha256 = {BSONHASH_ALGORITHM_SHA256, 0};
    const bsonhash_options unknown[] = {{3, 0}, {0, 2}};
    uint8_t digest[32] = {0};
    size_t len = 0;
    uint64_t term = 0;
    CHECK(bsonhash_validate(NULL, 5, NULL) == BSONHASH_NULL_POINTER);
    CHECK(bsonhash_validate(example, SIZE_MAX, NULL) == BSONHASH_BAD_ARGUMENT);
    CHECK(bsonhash_document(NULL, size, defaults, digest, 8, &len, NULL) == BSONHASH_NULL_POINTER);
    CHECK(bsonhash_document(example, size, defaults, NULL, 8, &len, NULL) == BSONHASH_NULL_POINTER);
    CHECK(bsonhash_document(example, size, defaults, digest, 8, NULL, NULL) ==
          BSONHASH_NULL_POINTER);
    CHECK(bsonhash_document(example, size, defaults, digest, 7, &len, NULL) ==
          BSONHASH_SHORT_BUFFER);
    CHECK(bsonhash_document(example, size, sha256, digest, 31, &len, NULL) ==
          BSONHASH_SHORT_BUFFER);
    for (int i = 0; i < 2; i++) {
        CHECK(bsonhash_document(example, size, unknown[i], digest, 32, &len, NULL) ==
              BSONHASH_BAD_ARGUMENT);
    }
    CHECK(len == 0 && digest[0] == 0);
    CHECK(bsonhash_fnv1a_64_on(99, example, size, &term) == BSONHASH_BAD_ARGUMENT);
    CHECK(bsonhash_term(digest, 7, &term) == BSONHASH_BAD_ARGUMENT);
    CHECK(bsonhash_term(NULL, 8, &term) == BSONHASH_NULL_POINTER);
    CHECK(bsonhash_term(digest, 8, NULL) == BSONHASH_NULL_POINTER);
}

static void test_operators(void) {
    const uint32_t op = BSONHASH_OPERATOR_HASH;
    const uint8_t arguments[] =
        "\x22\0\0\0\x0ainput\0\x02"
        "algorithm\0\x07\0\0\0sha256\0";
    bsonhash_options options = defaults;
    bsonhash_output output;
    bsonhash_failure failure;
    CHECK(!bsonhash_operator_parse(op, 3, arguments, sizeof arguments, &options, &failure));
    CHECK(options.algorithm == BSONHASH_ALGORITHM_SHA256 && options.field_order == 0);
    CHECK(bsonhash_operator_parse(op, 3, example, sizeof example, &options, &failure) ==
          BSONHASH_REFUSED);
    CHECK(failure.code == 9 && strstr(failure.message, "$bsonHash found an unknown argument 'n'"));

    CHECK(!bsonhash_operator_evaluate(op, defaults, 3, example, sizeof example, &output, &failure));
    const uint64_t hash = bsonhash_fnv1a_64(example, sizeof example);
    CHECK(!memcmp(output.bson, "\x14\0\0\0\x05\0\x08\0\0\0\0", 11));
    CHECK(output.bson[11] == (uint8_t)hash && output.bson[18] == (uint8_t)(hash >> 56));
    CHECK(bsonhash_operator_evaluate(op, defaults, 2, NULL, 0, &output, &failure) ==
          BSONHASH_REFUSED);
    CHECK(failure.code == 14 && strstr(failure.message, "found: string"));

    CHECK(bsonhash_operator_evaluate(op, defaults, 3, NULL, 5, &output, &failure) ==
          BSONHASH_NULL_POINTER);
    CHECK(failure.code == 1 && strstr(failure.message, "null"));
    CHECK(bsonhash_operator_refuse_stored(op, &failure) == BSONHASH_REFUSED && failure.code == 224);
    CHECK(bsonhash_operator_refuse_stored(op, NULL) == BSONHASH_NULL_POINTER);
    CHECK(bsonhash_operator_refuse_stored(2, &failure) == BSONHASH_BAD_ARGUMENT);
}

int main(void) {
    test_names();
    test_kernel();
    test_malformed_documents();
    test_wrong_calls();
    test_operators();
    print_digests();
    return EXIT_SUCCESS;
}
