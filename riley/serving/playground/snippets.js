// A request as code to copy. The key is named by its variable, and never written out.

const forShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export const SNIPPETS = {
  curl: (url, request, keyed) => [
    `curl ${forShell(`${url}/chat/completions`)}`,
    "-H 'Content-Type: application/json'",
    ...(keyed ? ['-H "Authorization: Bearer $RILEY_API_KEY"'] : []),
    `-d ${forShell(JSON.stringify(request))}`,
  ].join(" \\\n  "),
  // With only strings and numbers in it, JSON is Python too.
  Python: (url, { emotion, ...fields }, keyed) => [
    ...(keyed ? ["import os", ""] : []),
    "from openai import OpenAI",
    "",
    `client = OpenAI(base_url=${JSON.stringify(url)}, api_key=${keyed ? 'os.environ["RILEY_API_KEY"]' : '"none"'})`,
    "completion = client.chat.completions.create(",
    ...Object.entries({ ...fields, extra_body: { emotion } }).map(([name, value]) => `    ${name}=${JSON.stringify(value)},`),
    ")",
    "print(completion.choices[0].message.content)",
  ].join("\n"),
};
