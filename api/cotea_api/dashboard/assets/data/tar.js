// Packs files as a tar. The result only refers to the files, so none is read into memory.

const BLOCK = 512;
const NAME_BYTES = 100;
const encoder = new TextEncoder();

export function tarOf(files) {
  const parts = files.flatMap(({ path, file }) => {
    const name = encoder.encode(path);
    // GNU tar's way to write a long name: as the content of a member that comes first.
    const longName =
      name.length > NAME_BYTES
        ? member(encoder.encode("././@LongLink"), "L", new Blob([name]))
        : [];
    return [...longName, ...member(name.subarray(0, NAME_BYTES), "0", file)];
  });
  return new Blob([...parts, new Uint8Array(2 * BLOCK)]);
}

function member(name, type, content) {
  const header = new Uint8Array(BLOCK);
  const put = (offset, text) => header.set(encoder.encode(text), offset);
  header.set(name);
  put(100, "0000644");
  put(124, content.size.toString(8).padStart(11, "0"));
  put(148, " ".repeat(8)); // The checksum counts its own place as spaces.
  put(156, type);
  put(257, "ustar  ");
  put(
    148,
    `${header
      .reduce((sum, byte) => sum + byte)
      .toString(8)
      .padStart(6, "0")}\0`,
  );
  return [header, content, new Uint8Array((BLOCK - (content.size % BLOCK)) % BLOCK)];
}
