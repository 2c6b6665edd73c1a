/** An independent $bsonHash, for the types that tests build documents from. */
const Reference = (function () {
    "use strict";

    function littleEndian(setter, size, number) {
        const view = new DataView(new ArrayBuffer(size));
        view[setter](0, number, true);
        return Array.from(new Uint8Array(view.buffer));
    }
    const int32 = (number) => littleEndian("setInt32", 4, number);
    const cString = (ascii) => Array.from(ascii, (letter) => letter.charCodeAt(0)).concat(0);

    /** @returns {[number, number[]]} A value's type byte and its bytes. */
    function encodeValue(value) {
        if (value === null) return [0x0a, []];
        if (typeof value === "number") return [0x01, littleEndian("setFloat64", 8, value)];
        if (typeof value === "string")
            return [0x02, int32(value.length + 1).concat(cString(value))];
        if (typeof value === "boolean") return [0x08, [Number(value)]];
        if (value instanceof NumberInt) return [0x10, int32(value.toNumber())];
        if (value instanceof NumberLong)
            return [0x12, int32(value.bottom).concat(int32(value.top))];
        return [Array.isArray(value) ? 0x04 : 0x03, encode(value)];
    }

    function encode(document) {
        let body = [];
        for (const name of Object.keys(document)) {
            const [type, bytes] = encodeValue(document[name]);
            body = body.concat(type, cString(name), bytes);
        }
        return int32(body.length + 5).concat(body, 0);
    }

    /** FNV-1a-64 on little-endian bytes, since the shell has no 64-bit integers. */
    function fnv1a64(bytes) {
        let state = [0x25, 0x23, 0x22, 0x84, 0xe4, 0x9c, 0xf2, 0xcb];
        for (const byte of bytes) {
            state[0] ^= byte;
            let carry = 0;
            // The prime is 2^40 + 0x1b3.
            state = state.map((digit, i, all) => {
                const total = digit * 0x1b3 + (i >= 5 ? all[i - 5] : 0) + carry;
                carry = total >> 8;
                return total & 0xff;
            });
        }
        return state;
    }

    return {
        /** @returns {BinData} What `algorithm: "fnv1a_64"` must give for `document`. */
        hash(document) {
            const digits = fnv1a64(encode(document)).map((byte) =>
                (256 + byte).toString(16).slice(1),
            );
            return HexData(0, digits.join(""));
        },
    };
})();
